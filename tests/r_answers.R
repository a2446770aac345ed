# Writes r_answers.json: R's answers on the samples, each beside the binfit call that must give them.
# Run it in the repository root: Rscript tests/r_answers.R
suppressMessages({
  library(sandwich)
  library(marginaleffects)
  library(splines)
  library(survival)
})
read_sample <- function(name) read.csv(file.path("sample_data", paste0(name, ".csv")), na.strings = "", stringsAsFactors = TRUE)
survey <- transform(read_sample("survey"), y = as.numeric(voted == "yes"))
panel <- read_sample("panel")
training <- read_sample("training")
menarche <- read_sample("menarche")
exact <- glm.control(epsilon = 1e-14, maxit = 100)
fit_binary <- function(formula, link = "logit", data = survey) do.call(glm, list(formula, binomial(link), data, control = exact))

cases <- list()
add_case <- function(call, expected, tolerance = 1e-6) {
  cases[[length(cases) + 1]] <<- list(call = call, r = deparse1(substitute(expected)), tolerance = tolerance, expected = expected)
}
extract_estimates <- function(fit, covariance = vcov(fit), table = "coefficients") {
  setNames(list(data.frame(estimate = unname(coef(fit)), std_error = unname(sqrt(diag(covariance))))), table)
}
extract_effects <- function(table) list(effects = data.frame(estimate = table$estimate, std_error = table$std.error))
extract_tests <- function(table, column) list(anova = na.omit(data.frame(statistic = table[[column]], df = table$Df)))

for (terms in c(
  "ns(age, 4) + party", "bs(age, 5) * female", "poly(age, 3) + scale(weight)", "poly(age, 2, raw = TRUE) + log2(income)",
  "0 + party + education:age", "(party + education + female)^2", "party / age - 1", "cut(age, c(0, 30, 60, Inf)) + sqrt(income)",
  "ifelse(age > 50, age - 50, 0) + offset(age / 100)", "party:female + I(age > 40 & female == 1)"
)) {
  add_case(sprintf("fit survey.csv -f 'voted ~ %s'", terms), extract_estimates(fit_binary(as.formula(paste("y ~", terms)))))
}
main <- y ~ age + female + party
call <- "survey.csv -f 'voted ~ age + female + party'"
for (link in c("logit", "probit", "cloglog")) {
  fit <- fit_binary(main, link)
  add_case(paste("fit", call, "-m", link), c(extract_estimates(fit), list(statistics = list(deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit)))))
  add_case(paste("fit", call, "--se hc3 -m", link), extract_estimates(fit, vcovHC(fit, "HC3")))
  add_case(paste("fit", call, "--cluster district -m", link), extract_estimates(fit, vcovCL(fit, survey$district, "HC0")))
  grouped <- fit_binary(cbind(menarche, total - menarche) ~ age, link, menarche)
  add_case(paste("fit menarche.csv -f 'cbind(menarche, total - menarche) ~ age' --se hc0 -m", link), c(extract_estimates(grouped, sandwich(grouped)), list(statistics = list(aic = AIC(grouped), deviance = deviance(grouped), dispersion = sum(residuals(grouped, "pearson")^2) / 23))))
}
fit <- fit_binary(main)
add_case(paste("fit", call, "--cluster district,age"), extract_estimates(fit, vcovCL(fit, survey[c("district", "age")], "HC0", multi0 = FALSE)))
weighted <- suppressWarnings(glm(main, binomial, survey, weights = weight, control = exact))
add_case(paste("fit", call, "--sampling-weights weight"), extract_estimates(weighted, sandwich(weighted) * 1500 / 1499))
bounds <- suppressMessages(confint(profile(fit, del = 0.1), level = 0.9))
add_case(paste("fit", call, "--ci profile --level 0.9"), list(coefficients = data.frame(conf_low = unname(bounds[, 1]), conf_high = unname(bounds[, 2]))), 1e-5)
add_case(paste("fit", call, "--diagnostics"), list(diagnostics = list(variance_inflation = data.frame(vif = unname(car::vif(fit)[, 1])))))
distances <- cooks.distance(fit_binary(y ~ age + weight))
add_case("fit survey.csv -f 'voted ~ age + weight' --diagnostics", list(diagnostics = list(influential = data.frame(line = order(-distances)[1:5] + 1, cooks_distance = unname(sort(distances, TRUE)[1:5])))))
index <- predict(fit)
add_case(paste("fit", call, "--diagnostics -q"), list(diagnostics = list(link_test = list(statistic = coef(summary(glm(survey$y ~ index + I(index^2), binomial, control = exact)))[3, 3]), nagelkerke_r2 = expm1((deviance(fit) - fit$null.deviance) / 1500) / expm1(-fit$null.deviance / 1500), tjur_r2 = unname(diff(tapply(fitted(fit), survey$y, mean))))))
probit <- fit_binary(main, "probit", subset(survey, district == 1))
add_case(paste("predict", call, "-m probit --residuals --where 'district == 1'"), list(predictions = data.frame(std_error = predict(probit, type = "response", se.fit = TRUE)$se.fit, pearson_residual = residuals(probit, "pearson"), deviance_residual = residuals(probit), leverage = hatvalues(probit), cooks_distance = cooks.distance(probit), row.names = NULL)))
crossed <- y ~ age * party + education * female
add_case("fit survey.csv -f 'voted ~ age * party + education * female' --anova", extract_tests(car::Anova(fit_binary(crossed, data = na.omit(survey[all.vars(crossed)]))), "LR Chisq"))
add_case("fit survey.csv -f 'voted ~ age * party + education * female' --anova --se hc0", extract_tests(car::Anova(fit_binary(crossed), test.statistic = "Wald", vcov. = sandwich), "Chisq"))
add_case("fit survey.csv -f 'log(income) ~ age * party' -m ols --anova", extract_tests(car::Anova(lm(log(income) ~ age * party, survey)), "F value"))
linear <- lm(log(income) ~ age + party, survey)
add_case("fit survey.csv -f 'log(income) ~ age + party' -m ols --diagnostics", c(extract_estimates(linear), list(statistics = list(r2 = summary(linear)$r.squared, adj_r2 = summary(linear)$adj.r.squared, sigma = sigma(linear), f_statistic = summary(linear)$fstatistic[[1]], residual_quartiles = list(q1 = quantile(residuals(linear))[[2]])), diagnostics = list(breusch_pagan = list(statistic = lmtest::bptest(linear)$statistic[[1]])))))
add_case(paste("fit", call, "--test 'age + 2*female = 0.1, party[Independent] = party[Republican]'"), list(tests = data.frame(statistic = car::linearHypothesis(fit, c("age + 2*female = 0.1", "partyIndependent = partyRepublican"))$Chisq[2], df = 2)))
add_case("fit survey.csv -f 'voted ~ age + weight' --crude", list(crude = data.frame(estimate = c(coef(fit_binary(y ~ age))[[2]], coef(fit_binary(y ~ weight))[[2]]), adjusted_estimate = unname(coef(fit_binary(y ~ age + weight))[-1]))))
add_case("fit survey.csv -f 'weight ~ 0 + age + female' -m ols --diagnostics", list(diagnostics = list(breusch_pagan = list(statistic = lmtest::bptest(weight ~ 0 + age + female, ~ age + female, data = survey)$statistic[[1]], df = 2))))
firth <- logistf::logistf(y ~ age + party, subset(survey, district == 3 & age > 40), control = logistf::logistf.control(xconv = 1e-10, gconv = 1e-10, maxit = 200), plcontrol = logistf::logistpl.control(xconv = 1e-9, lconv = 1e-9, maxit = 1000))
add_case("fit survey.csv -f 'voted ~ age + party' --where 'district == 3 & age > 40' --firth --ci profile", list(coefficients = data.frame(estimate = unname(coef(firth)), conf_low = unname(firth$ci.lower), conf_high = unname(firth$ci.upper), p_value = unname(firth$prob))), 1e-5)

curved <- fit_binary(y ~ ns(age, 3) * party + log(income), "probit", na.omit(survey[c("y", "age", "party", "income", "female", "weight")]))
call <- "effects survey.csv -f 'voted ~ ns(age, 3) * party + log(income)' -m probit"
add_case(paste(call, "--terms party --pairwise"), extract_effects(avg_comparisons(curved, variables = list(party = "pairwise"))[c(1, 2, 3), ]), 1e-5)
add_case(paste(call, "--terms age --change 30:60"), extract_effects(avg_comparisons(curved, variables = list(age = c(30, 60)))), 1e-5)
add_case(paste(call, "--terms party --scale marginal-odds-ratio"), list(effects = data.frame(estimate = exp(avg_comparisons(curved, variables = "party", comparison = "lnoravg")$estimate))))
add_case(paste(call, "--predictions --by party"), extract_effects(avg_predictions(curved, by = "party")), 1e-5)
add_case(paste(call, "--terms age --change 30:60 --by party --difference"), extract_effects(avg_comparisons(curved, variables = list(age = c(30, 60)), by = "party", hypothesis = ~reference)), 1e-5)
add_case("effects survey.csv -f 'voted ~ age + female + party' --sampling-weights weight --terms female", extract_effects(avg_comparisons(weighted, variables = "female", wts = "weight", vcov = sandwich(weighted) * 1500 / 1499)), 1e-5)

for (link in c("logit", "probit", "cloglog", "lpm")) {
  fit <- if (link == "lpm") lm(main, survey) else fit_binary(main, link)
  covariance <- if (link == "lpm") vcovHC(fit, "HC1") else vcov(fit)
  call <- paste("survey.csv -f 'voted ~ age + female + party' -m", link)
  add_case(paste("fit", call, "--se hc2"), extract_estimates(fit, vcovHC(fit, "HC2")))
  add_case(paste("effects", call, "--terms age --change sd"), extract_effects(avg_comparisons(fit, variables = list(age = "sd"), vcov = covariance, numderiv = "richardson")))
  add_case(paste("effects", call, "--terms age --scale elasticity"), extract_effects(avg_slopes(fit, variables = "age", slope = "eyex", eps = 0.01, vcov = covariance, numderiv = "richardson")), 1e-5)
}
compute_odds_ratios <- function(fit) setNames(data.frame(unname(exp(cbind(coef(fit), confint.default(fit, level = 0.9))))), c("odds_ratio", "odds_ratio_low", "odds_ratio_high"))
add_case("compare survey.csv -f 'voted ~ age' -f 'voted ~ age + female + party' -m logit --exponentiate --level 0.9", list(coefficients = rbind(compute_odds_ratios(fit_binary(y ~ age)), compute_odds_ratios(fit_binary(main)))))

call <- "panel.csv -f 'union ~ wage + married | person"
add_case(paste0("fit ", call, "'"), extract_estimates(clogit(union ~ wage + married + strata(person), panel)))
add_case(paste0("fit ", call, " + year' -m lpm --cluster person"), extract_estimates(fixest::feols(union ~ wage + married | person + year, panel, cluster = ~person)))
add_case("fit survey.csv -f 'voted ~ age | district^party + female' -m lpm --sampling-weights weight --cluster district", extract_estimates(fixest::feols(y ~ age | district^party + female, survey, weights = ~weight, cluster = ~district, fixef.tol = 1e-10)))
for (link in c("logit", "probit")) {
  plain <- suppressMessages(alpaca::feglm(union ~ wage + married | person + year, panel, binomial(link), control = alpaca::feglmControl(dev.tol = 1e-14, center.tol = 1e-12)))
  add_case(paste0("fit ", call, " + year' --fe-method uncorrected -m ", link), extract_estimates(plain))
  add_case(paste0("fit ", call, " + year' -m ", link), extract_estimates(alpaca::biasCorr(plain)), 1e-5)
  add_case(paste0("effects ", call, " + year' --fe-method uncorrected -m ", link), list(effects = data.frame(estimate = unname(alpaca::getAPEs(plain)$delta))))
  # alpaca averages the bias over the informative rows and the effects over all rows, so it gets only the former.
  informative <- subset(panel, ave(union, person, FUN = var) > 0)
  corrected <- alpaca::getAPEs(alpaca::biasCorr(alpaca::feglm(union ~ wage + married | person + year, informative, binomial(link), control = alpaca::feglmControl(dev.tol = 1e-14, center.tol = 1e-12))))
  add_case(paste0("effects ", call, " + year' --se hc0 -m ", link), list(effects = data.frame(estimate = unname(corrected$delta), std_error = unname(sqrt(diag(corrected$vcov)))) * nrow(informative) / nrow(panel)), 1e-5)
}
instrumented <- AER::ivreg(employed ~ age + hours | age + distance + voucher, data = training)
checks <- summary(instrumented, diagnostics = TRUE)$diagnostics
call <- "fit training.csv -f 'employed ~ age | hours ~ distance + voucher' -m lpm"
add_case(paste(call, "--se classical"), c(extract_estimates(instrumented), list(instrument_tests = data.frame(statistic = unname(checks[, "statistic"]), p_value = unname(checks[, "p-value"])))))
add_case(call, extract_estimates(instrumented, vcovHC(instrumented, "HC1")))
add_case("fit training.csv -f 'employed ~ voucher | age | hours ~ distance' -m lpm --cluster age", list(coefficients = rev(extract_estimates(fixest::feols(employed ~ voucher | age | hours ~ distance, training, cluster = ~age))$coefficients)[2:1, ]))

# Chains and log-likelihoods that Python can rebuild exactly, for R-hat, ESS and elpd.
noise <- qnorm((((1:4000)^2 * 7919) %% 10007 + 0.5) / 10007)
chains <- apply(matrix(noise, 1000), 2, function(chain) stats::filter(chain, 0.6, "recursive")) + rep(c(0, 0, 0.1, 0.3), each = 1000)
logs <- -log1p(exp(-outer(noise, c(0.2, 1, 2.5), "*") - 0.5))
pointwise <- suppressWarnings(loo::loo(logs, r_eff = 1))
packages <- c("sandwich", "marginaleffects", "survival", "car", "lmtest", "logistf", "fixest", "alpaca", "AER", "posterior", "loo")
jsonlite::write_json(
  list(
    versions = c(list(R = as.character(getRversion())), sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE)),
    cases = cases,
    convergence = c(posterior::rhat(chains), posterior::ess_bulk(chains), posterior::ess_tail(chains)),
    elpd = unname(pointwise$pointwise[, "elpd_loo"]),
    pareto_k = pointwise$diagnostics$pareto_k
  ),
  "tests/r_answers.json", digits = I(12), auto_unbox = TRUE, pretty = TRUE, rownames = FALSE
)
