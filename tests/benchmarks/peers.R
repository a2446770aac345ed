# An R peer's whole job: Rscript peers.R PEER FILE FORMULA. The last line printed is its check value.
arguments <- commandArgs(TRUE)
path <- arguments[2]
model <- as.formula(arguments[3])
threads <- parallel::detectCores()
rows <- if (file.size(path) > 1e6) {
  data.table::fread(path, nThread = threads, stringsAsFactors = TRUE)
} else {
  read.csv(path, stringsAsFactors = TRUE)
}

slope <- function(table) {
  print(table)
  table["x0", 1]
}
jobs <- list(
  glm = function() slope(coef(summary(glm(model, binomial(), rows)))),
  fastglm = function() {
    slope(coef(summary(fastglm::fastglm(model.matrix(model, rows), rows$y, binomial("probit"), method = 2))))
  },
  feglm = function() slope(fixest::coeftable(fixest::feglm(model, rows, binomial(), nthreads = threads))),
  feols = function() {
    slope(fixest::coeftable(fixest::feols(model, rows, cluster = all.vars(model[[3]][[3]])[1], nthreads = threads)))
  },
  logistf = function() coef(logistf::logistf(model, rows, pl = FALSE))[["x0"]],
  marginaleffects = function() {
    table <- marginaleffects::avg_slopes(glm(model, binomial(), rows))
    table$estimate[table$term == "x0"]
  },
  rstanarm = function() {
    fit <- rstanarm::stan_glm(model, binomial(), rows, QR = TRUE, seed = 1, refresh = 0, cores = threads)
    table <- posterior::summarise_draws(as.array(fit), "mean", "ess_bulk")
    c(table$mean[table$variable == "x0"], min(table$ess_bulk))
  }
)
cat(format(jobs[[arguments[1]]](), digits = 12), "\n")
