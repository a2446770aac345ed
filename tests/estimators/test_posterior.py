import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, log_expit

import binfit
from binfit.estimators.bayesian.convergence import compute_convergence
from binfit.estimators.bayesian.loo import compute_pointwise_elpd
from tests.support import R_ANSWERS, assert_close, extract_columns, get_warning_codes, simulate_sample

NOISE = stats.norm.ppf((np.arange(1, 4001) ** 2 * 7919 % 10007 + 0.5) / 10007)  # as in r_answers.R
SEPARATED = {"x": [-2, -1, -0.5, 0.5, 1, 3], "y": [0, 0, 0, 1, 1, 1]}


def test_convergence_measures_match_r():
    chains = NOISE.reshape(4, 1_000).copy()
    for step in range(1, 1_000):
        chains[:, step] += 0.6 * chains[:, step - 1]
    chains += [[0], [0], [0.1], [0.3]]
    assert_close(np.ravel(compute_convergence(chains[..., None])), R_ANSWERS["convergence"], 1e-8)


def test_pointwise_elpd_matches_r():
    elpd, _, shapes = compute_pointwise_elpd(log_expit(np.outer([0.2, 1, 2.5], NOISE) + 0.5))
    assert_close([elpd, shapes], [R_ANSWERS["elpd"], R_ANSWERS["pareto_k"]], 1e-8)


@pytest.mark.parametrize(
    ("prior", "density"),
    [("normal(0, 5)", stats.norm(0, 5)), ("student_t(3, 0, 2)", stats.t(3, 0, 2)), ("cauchy(0, 1)", stats.cauchy())],
)
def test_a_skewed_posterior_matches_quadrature(prior, density):
    x, y = map(np.array, SEPARATED.values())
    centre, prior_mass = np.linspace(-12, 12, 401)[:, None], (np.arange(4_000) + 0.5) / 4_000
    slope = density.ppf(prior_mass)  # equal steps of prior mass reach the whole tail
    log_density = stats.norm(0, 2.5).logpdf(centre) + sum(
        log_expit((2 * one - 1) * (centre + slope * (at - x.mean()))) for at, one in zip(x, y)
    )
    cumulative = np.cumsum(np.exp(log_density).sum(axis=0))
    row = binfit.posterior(SEPARATED, "y ~ x", prior=prior, draws=16_000).posterior.row(1, named=True)
    quantile_levels = np.interp([row["conf_low"], row["median"], row["conf_high"]], slope, cumulative / cumulative[-1])
    assert (np.abs(quantile_levels - [0.025, 0.5, 0.975]) < [0.01, 0.03, 0.01]).all()
    assert (row["mean"] is None) == prior.startswith("cauchy")
    assert row["rhat"] < 1.01
    assert min(row["ess_bulk"], row["ess_tail"]) > 1_000


def test_simulation_based_calibration(cli):
    """Where the truth comes from the prior, its rank among the draws is uniform."""
    rng, ranks = np.random.default_rng(1), []
    x = np.linspace(-1.5, 1.5, 15)
    while len(ranks) < 120:
        truth = rng.normal(0, [2.5, 1.5])
        cli.write_csv({"k": rng.binomial(2, expit(truth[0] + truth[1] * x)), "n": [2] * 15, "x": x})
        if (
            cli.run(
                f"posterior d.csv -f 'k ~ x' --trials n --prior 'normal(0, 1.5)' --draws 400 --seed {len(ranks)} "
                f"--draws-out draws.csv"
            ).status
            != 2
        ):
            ranks.append((pl.read_csv("draws.csv").to_numpy()[:, 1:] < truth).mean(axis=0))
    for column in np.transpose(ranks):
        assert stats.kstest(column, "uniform").pvalue > 0.01


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_flat_prior_and_many_rows_give_the_likelihood(samples, link):
    arguments = {
        "data": "menarche.csv",
        "formula": "menarche ~ age + offset(age / 9)",
        "trials": "total",
        "model": link,
    }
    expected = extract_columns(binfit.fit(information="observed", **arguments).coefficients)
    laplace, mcmc = (
        binfit.posterior(prior=["flat", {"(Intercept)": "flat"}], method=method, **arguments).posterior
        for method in ("laplace", "mcmc")
    )
    assert_close(extract_columns(laplace, "mean", "sd"), expected, 1e-8)
    assert (np.abs(extract_columns(mcmc, "mean", "sd") - expected) < 0.15 * expected[:, 1:]).all()


def test_saved_posterior_uses_its_draws(samples):
    def summarize_draws(draws):
        return [draws.mean(), *np.quantile(draws, [0.025, 0.975])]

    data = simulate_sample(1)
    binfit.posterior(data, "y ~ x + g", loo=True, output="p.json", draws_out="draws.csv")
    intercept, slope, level_b, level_c = pl.read_csv("draws.csv").to_numpy()[:, 1:].T
    eta = intercept + slope * data["x"][:, None]
    p = expit(eta + np.column_stack([data["g"] == "b", data["g"] == "c"]) @ [level_b, level_c])
    predictions = binfit.predict(data, "p.json")
    assert_close(extract_columns(predictions, "prediction", "conf_low", "conf_high")[0], summarize_draws(p[0]))
    contrast = expit(eta + level_b) - expit(eta)
    expected = [summarize_draws((p * (1 - p)).mean(axis=0) * slope), summarize_draws(contrast.mean(axis=0))]
    effects = binfit.effects(data, "p.json").effects
    assert_close(extract_columns(effects[:2], "estimate", "conf_low", "conf_high"), expected)
    brier = np.mean((p.mean(axis=1) - data["y"]) ** 2)
    assert_close(binfit.compare(data, from_="p.json").models["brier"].item(), brier)
    solutions = binfit.predict(model="p.json", solve="x", at={"g": "a"})
    assert_close(solutions["estimate"].item(), np.median(-intercept / slope))


def test_invalid_posteriors_are_refused_or_reported(samples, monkeypatch):
    for options in ({"prior": "flat"}, {"method": "laplace"}):
        with pytest.raises(binfit.EstimationError, check=lambda error: error.kind == "separation"):
            binfit.posterior(SEPARATED, "y ~ x", **options)
    for options in ({"cluster": "x"}, {"sampling_weights": "x"}, {"firth": True}):
        with pytest.raises(binfit.InputError, match="no Bayesian meaning", check=lambda error: error.kind == "usage"):
            binfit.posterior(SEPARATED, "y ~ x", **options)
    result = binfit.posterior("lead.csv", "high ~ lead", prior="normal(-0.01, 0.001)")
    assert "prior_conflict" in get_warning_codes(result)
    monkeypatch.setattr("binfit.estimators.bayesian.sampler.MAX_THINNING", 1)
    monkeypatch.setattr("binfit.estimators.bayesian.sampler.MAX_RHAT", 0.9)
    with pytest.raises(binfit.EstimationError, match="R-hat", check=lambda error: error.kind == "sampler"):
        binfit.posterior(SEPARATED, "y ~ x", draws=100)


@pytest.mark.parametrize(("successes", "trials"), [(0, 12), (12, 12), (0, 0), (7, 20), (400_000_000, 1_000_000_000)])
def test_proportion_has_a_beta_posterior(cli, successes, trials):
    options = {"successes": successes, "trials": trials, "prior": "beta(2, 3)"}
    exact = stats.beta(2.0 + successes, 3.0 + trials - successes)
    result = binfit.posterior(above=0.4, predictive=5, **options)
    expected = [exact.mean(), exact.std(), exact.ppf(0.025), exact.sf(0.4)]
    assert_close(extract_columns(result.posterior, "mean", "sd", "conf_low", "probability_above")[0], expected, 1e-7)
    assert_close(result.predictive["probability"], stats.betabinom(5, *exact.args).pmf(range(6)), 1e-5)
    assert_close(binfit.posterior(grid=2001, **options).posterior["mean"].item(), exact.mean(), 1e-4)
    assert "█" in cli.get_text(f"posterior --successes {successes} --trials {trials} --prior 'beta(2, 3)'")


def test_known_proportion_gives_the_binomial():
    assert_close(binfit.posterior(theta=0.3, predictive=4).predictive["probability"], stats.binom(4, 0.3).pmf(range(5)))


def test_proportions_from_a_column(samples):
    result = binfit.posterior("protest.csv", outcome="support_protest", by="VIOLENT")
    assert result.posterior["successes", "trials"].rows() == [(741, 1784), (527, 1816)]
    assert_close(result.differences["mean"][0], 528 / 1818 - 742 / 1786)
    for label, successes in (("no", 0), ("yes", 3)):
        assert binfit.posterior({"y": [label] * 3}, outcome="y").posterior["successes"].item() == successes


@pytest.mark.parametrize(("link", "cdf"), [("logit", expit), ("probit", stats.norm.cdf)])
def test_elpd_loo_matches_exact_leave_one_out(tmp_path, link, cdf):
    """p(yᵢ | y₋ᵢ) = 1 / E[1 / p(yᵢ | β) | y], by quadrature over the one coefficient."""
    data, slopes = simulate_sample(1, 40), np.linspace(-4, 4, 2_001)
    likelihoods = cdf(np.outer((2 * data["y"] - 1) * data["x"], slopes))
    density = stats.norm.pdf(slopes) * likelihoods.prod(axis=0)
    density /= density.sum()
    elpd = -np.log(1 / likelihoods @ density)
    result = binfit.posterior(data, "y ~ 0 + x", model=link, prior="normal(0, 1)", loo=True, draws=16_000)
    expected = [elpd.sum(), np.sqrt(40 * elpd.var(ddof=1)), np.log(likelihoods @ density).sum() - elpd.sum()]
    actual = [result.statistics.elpd_loo, result.statistics.elpd_loo_std_error, result.statistics.p_loo]
    assert actual == pytest.approx(expected, abs=0.05)  # Monte Carlo error; p_loo is about 1
    result.save(path := tmp_path / "posterior.json")
    assert binfit.compare(data, from_=path).models["elpd_loo"].item() == result.statistics.elpd_loo
    assert binfit.compare(data, from_=result).models["elpd_loo"].item() == result.statistics.elpd_loo
