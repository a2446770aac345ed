"""The commands, with their flags and help texts."""

from binfit.cli.flags import Command, Option
from binfit.options import CompareOptions, EffectsOptions, FitOptions, PosteriorOptions, PredictOptions

DATA_HELP = "CSV, TSV, .csv.gz or Parquet files with the same columns, or - for standard input."

FORMULA = Option("-f --formula", "FORMULA", "The model, in R's notation: 'voted ~ age + party'.")
FROM = Option("--from", "MODEL.json", "A model saved by fit or posterior, or - for standard input.")
MODEL = Option(
    "-m --model", "NAME", "logit (default), probit, cloglog, lpm (least squares on a binary outcome) or ols."
)
EVENT = Option("--event", "VALUE", "The outcome's value to model, where it is not 0/1, yes/no or true/false.")
TRIALS = Option("--trials", "COL", "The outcome counts successes out of this column's trials.")
FREQUENCY = Option("--frequency-weights", "COL", "Whole numbers: each row stands for that many observations.")
AT = Option(
    "--at", "X=VALUES", "Values of a variable, as x=1,2,3 or x=FROM:TO:STEP. Repeat it for a grid.", repeats=True
)
WEIGHTS = Option("--weights", "COL", "", hidden=True)
FREQUENTIST = [
    Option("--sampling-weights", "COL", "Survey weights. Standard errors are robust, unless clustered."),
    Option(
        "--se",
        "KIND",
        "classical (default; hc1 for lpm), hc0 to hc3 as in R, or robust: HC0 × n/(n - 1), or HC1 for least squares.",
    ),
    Option("--cluster", "A[,B]", "Cluster the standard errors, one way or two.", is_list=True),
    Option("--information", "KIND", "expected (default, as in R) or observed (as in Stata)."),
    Option("--firth", "", "Firth's penalised likelihood, which is finite under separation."),
    Option("--drop-separated", "", "Leave out the rows that are predicted perfectly, as Stata does."),
    Option("--fe-method", "NAME", "For a likelihood with absorbed effects: conditional, corrected or uncorrected."),
]
ESTIMATION = [EVENT, TRIALS, FREQUENCY, *FREQUENTIST, WEIGHTS]
INPUT = [
    Option("--where", "EXPR", "Keep only these rows, as in 'age >= 18 & party != \"Other\"'."),
    Option("--sep", "CHAR", "The separator, if it is not a comma, semicolon, tab or bar."),
    Option("--decimal", "MARK", "The decimal mark: . or , (default: what the numbers show)."),
    Option("--quote", "KIND", 'double (default), or none if " is an ordinary character.'),
    Option("--encoding", "NAME", "The files' encoding, such as cp1252 or utf-16 (default: UTF-8)."),
    Option(
        "--na",
        "TEXT",
        "Another text that means missing, or COL=TEXT for one column. It repeats; '' removes defaults such as NA.",
        repeats=True,
    ),
    Option(
        "--max-missing", "LIMIT", "Fail if more rows than this (1%, or a count) are incomplete or get no prediction."
    ),
]
OUTPUT = [
    Option("--format", "NAME", "table, csv, json, markdown or latex."),
    Option("--json", "", "The same as --format json."),
    Option("--table", "NAME", "Write only this table, such as statistics."),
    Option("-o --output", "FILE", "Write to a .txt, .csv, .tsv, .json, .md or .tex file, whole or not at all."),
    Option("--plot", "FILE", "Draw to a .png, .svg or .pdf file, or in characters with -."),
    Option("--level", "P", "The level of intervals (default: 0.95)."),
    Option("-q --quiet", "", "No notes and no progress on standard error. Warnings remain."),
]
RESOURCES = [
    Option("--seed", "N", "For draws and folds (default: 1)."),
    Option("--threads", "N", "Default: the CPUs that this job may use."),
    Option("--memory", "SIZE", "A cap such as 512M or 4G; data beyond it goes to a temporary file."),
    Option("--scheduler", "ADDRESS", "Run on this Dask cluster."),
]
SHARED = {"Input": INPUT, "Output": OUTPUT, "Resources": RESOURCES}

FIT = Command(
    FitOptions,
    "Fit a model and print its coefficients.",
    "Fits a logit, probit, cloglog, linear probability or linear model. The JSON result is also the saved model.",
    ["binfit fit survey.csv -f 'voted ~ age + party'", "binfit fit panel.csv -f 'union ~ wage | person' -o model.json"],
    {
        "Model": [
            FORMULA,
            MODEL,
            *ESTIMATION,
            Option("--save-groups", "", "Keep the absorbed groups' ids and effects in the JSON, for predict."),
        ],
        "Tests and checks": [
            Option("--ci", "KIND", "wald (default), or profile for likelihood-ratio intervals and p-values."),
            Option("--anova", "", "Test each term (type II)."),
            Option("--test", "HYPOTHESIS", "A Wald test, such as 'a = b' or 'a = 0, b = 0'. It repeats.", repeats=True),
            Option("--crude", "", "Each term's unadjusted estimate beside its adjusted one."),
            Option("--diagnostics", "", "Goodness of fit, heteroskedasticity, collinearity and influence."),
            Option(
                "--profile", "TERM[=FROM:TO:STEP]", "The log-likelihood or sum of squares as one coefficient varies."
            ),
            (_ALONG := Option("--along", "X", "The plot's horizontal variable.")),
            (_WINDOW := Option("--window", "N", "The observations in the plot's rolling average.")),
        ],
        **SHARED,
    },
)
PREDICT = Command(
    PredictOptions,
    "Predict for the rows of a file, or on a grid.",
    "Writes each input row unchanged, followed by its prediction and interval. Memory does not grow with the file. "
    "-o also takes a .parquet file, or a directory such as scored/ for one CSV file for each part of the input.",
    [
        "binfit predict survey.csv --from model.json > scored.csv",
        "binfit predict --from model.json --at age=20:80:10",
        "binfit predict -f 'high ~ lead' --coefficients=-1.516,0.0027 --at lead=500",
    ],
    {
        "Predictions": [
            FROM,
            AT,
            Option("--scale", "NAME", "response (default), link or odds."),
            Option("--keep", "A,B", "Repeat only these of the input's columns.", is_list=True),
            Option("--prefix", "TEXT", "Put this before the names of the new columns."),
            Option("--no-intervals", "", "Write the prediction alone."),
            Option("--threshold", "P", "Add a column `class`: 1 where the probability is at least P."),
            Option("--residuals", "", "Add residuals, leverage and Cook's distance."),
            Option(
                "--unseen", "ACTION", "For a level or region that the model does not cover: error (default) or missing."
            ),
            Option("--solve", "X", "Find the value of X at which each --probability is reached."),
            Option("--probability", "P,Q", "For --solve (default: 0.5).", is_list=True),
            Option(
                "--coefficients",
                "B0,B1",
                "Predict from a published equation: the coefficients of --formula, in order.",
                is_list=True,
            ),
        ],
        "Model, if fitted on the spot": [FORMULA, MODEL, *ESTIMATION],
        **SHARED,
    },
)
EFFECTS = Command(
    EffectsOptions,
    "How much the probability changes with each variable.",
    "By default: the average slope of each numeric variable, and the average change from 0 to 1 or from a factor's "
    "reference level. Effects pass through every transform and interaction.",
    [
        "binfit effects survey.csv -f 'voted ~ age * party' --by party",
        "binfit effects survey.csv --from model.json --scale ratio",
    ],
    {
        "Effects": [
            FROM,
            Option("--terms", "A,B", "Only these variables.", is_list=True),
            Option("--change", "STEP", "A step in place of a slope: a number, sd, iqr or A:B."),
            Option("--scale", "NAME", "difference (default), ratio, marginal-odds-ratio or elasticity."),
            Option("--at-means", "", "At one point: means and most frequent levels."),
            AT._replace(help="Set a variable to each of these values in every row, then average. It repeats."),
            Option("--by", "COL", "Average within each group.", is_list=True),
            Option("--difference", "", "Test each --by or --at group against the first."),
            Option("--pairwise", "", "Contrast every pair of levels."),
            Option("--predictions", "", "The average predictions themselves."),
        ],
        "Model, if fitted on the spot": [FORMULA, MODEL, *ESTIMATION],
        **SHARED,
    },
)
COMPARE = Command(
    CompareOptions,
    "Compare models on the same rows.",
    "Every --formula is crossed with every --model. One formula alone is fitted as lpm, logit and probit.",
    [
        "binfit compare survey.csv -f 'voted ~ age' --cv 10",
        "binfit compare survey.csv -f 'voted ~ age' -f 'voted ~ age + party'",
    ],
    {
        "Models": [
            FORMULA._replace(repeats=True, help="A model in R's notation. It repeats."),
            MODEL._replace(metavar="A,B", is_list=True, help="Any of logit, probit, cloglog, lpm and ols."),
            FROM._replace(repeats=True, help="A saved model. It repeats."),
            *ESTIMATION,
        ],
        "Comparisons": [
            Option("--cv", "K", "Score by K-fold cross-validation too."),
            Option("--holdout", "FILE", "Score on this file's rows."),
            Option("--exponentiate", "", "Show odds ratios in place of logit coefficients."),
            AT._replace(help="Show predictions side by side at these values. It repeats."),
            _ALONG,
            _WINDOW,
        ],
        **SHARED,
    },
)
POSTERIOR = Command(
    PosteriorOptions,
    "Bayesian answers, for a proportion or a regression.",
    "A proportion's posterior is exact. A regression's is sampled until R-hat and the effective sample sizes pass; its "
    "JSON result is a model that --from accepts.",
    [
        "binfit posterior --successes 902 --trials 1243",
        "binfit posterior survey.csv -f 'voted ~ age + party' -o posterior.json",
    ],
    {
        "A proportion": [
            Option("--successes", "K", "The number of successes."),
            TRIALS._replace(metavar="N|COL", help="The number of trials; with DATA, the column that holds them."),
            Option("--outcome", "COL", "Count the successes in this column of DATA."),
            Option("--by", "COL", "One posterior for each group, and that of each difference."),
            Option("--grid", "N", "Use N evenly spaced points from 0 to 1, and list them."),
            Option("--above", "P", "Add the probability that the proportion exceeds P."),
            Option("--predictive", "M", "Add the distribution of successes in M new trials."),
            Option("--theta", "T", "With --predictive and no data: the binomial distribution."),
        ],
        "A regression": [
            FORMULA,
            MODEL._replace(help="logit (default), probit or cloglog."),
            Option("--method", "NAME", "mcmc (default), or laplace: a normal approximation for very large files."),
            Option("--loo", "", "Add the leave-one-out predictive score."),
        ],
        "Either": [
            Option(
                "--prior",
                "PRIOR",
                "For a proportion: uniform (default), jeffreys or 'beta(A, B)'. For every slope, or with TERM= "
                "before it for "
                "one: 'normal(MEAN, SD)', 'student_t(DF, MEAN, SCALE)', 'cauchy(MEAN, SCALE)' or flat. It repeats.",
                repeats=True,
            ),
            Option("--draws", "N", "The draws kept (default: 4000)."),
            Option("--draws-out", "FILE", "Write the draws to a CSV file."),
            EVENT,
            FREQUENCY,
            WEIGHTS,
            *(option._replace(hidden=True) for option in FREQUENTIST),
        ],
        **SHARED,
    },
)
COMMANDS = {command.name: command for command in (FIT, PREDICT, EFFECTS, COMPARE, POSTERIOR)}
SUMMARY = "Fit logit, probit and linear probability models to CSV files."
