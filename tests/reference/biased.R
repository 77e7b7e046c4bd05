source("tests/reference/common.R")
suppressMessages({library(MASS); library(pls)})

longley <- dataset("longley")
cement <- dataset("cement")
gasoline <- dataset("gasoline")
oliveoil <- dataset("oliveoil")
problem <- function(x, y) list(x = as.matrix(x), y = as.matrix(y))
problems <- list(
  longley = problem(longley[-1], longley[1]),
  cement = problem(cement[1:4], cement[5]),
  gasoline = problem(gasoline[-1], gasoline[1]),
  oliveoil = problem(oliveoil[2:6], oliveoil[7:12])
)
# Of the 401 wavelengths, every twentieth is stored.
stored_rows <- function(x) if (ncol(x) > 100) seq(1, ncol(x), by = 20) else seq_len(ncol(x))

ridge <- function(problem) {
  penalties <- c(0.005, 0.1, 10)
  fit <- lm.ridge(problem$y[, 1] ~ problem$x, lambda = penalties)
  list(
    penalties = penalties, coef = unname(coef(fit)[, c(1, 1 + stored_rows(problem$x))]),
    gcv = unname(fit$GCV), hkb = fit$kHKB, lawless_wang = fit$kLW
  )
}

components <- function(problem, model, scale) {
  x <- problem$x
  y <- problem$y
  rows <- stored_rows(x)
  segments <- split(seq_len(nrow(x)), seq_len(nrow(x)) %% 4)
  fit <- model(y ~ x, ncomp = 3, scale = scale, validation = "CV", segments = segments)
  loo <- model(y ~ x, ncomp = 3, scale = scale, validation = "LOO", jackknife = TRUE)
  divisor <- if (scale) fit$scale else 1
  plain <- function(m) unname(unclass(m)[, , drop = FALSE])
  first_rows <- function(m) if (!is.null(m)) plain(m)[1:5, ]
  list(
    slopes = lapply(1:3, function(a) plain(matrix(fit$coefficients[, , a], ncol(x)) / divisor)[rows, ]),
    fitted = unname(fit$fitted.values[1:5, , 3]),
    x_scores = first_rows(fit$scores), y_scores = first_rows(fit$Yscores),
    x_loadings = plain(fit$loadings)[rows, ], y_loadings = plain(fit$Yloadings),
    x_weights = if (!is.null(fit$loading.weights)) plain(fit$loading.weights)[rows, ],
    explained = unname(explvar(fit)) / 100,
    press = unname(colSums(fit$validation$PRESS)), press_loo = unname(colSums(loo$validation$PRESS)),
    # R pools coefficients that are each on their own fold's scale, so only unscaled ones compare.
    jackknife_se = if (!scale) sqrt(matrix(var.jack(loo, ncomp = 3), ncol(x)))[rows, ]
  )
}
both_scalings <- function(problem, model) {
  list(scaled = components(problem, model, TRUE), unscaled = components(problem, model, FALSE))
}

store("biased", list(
  ridge = lapply(problems, ridge),
  pcr = lapply(problems, both_scalings, pcr),
  pls = lapply(problems, both_scalings, plsr)
))
