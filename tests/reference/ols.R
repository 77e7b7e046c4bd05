source("tests/reference/common.R")

described <- function(fit, new, weights = 1) {
  s <- summary(fit)
  list(
    table = unname(cbind(coef(s), confint(fit, level = 0.9))), sigma = s$sigma, r2 = s$r.squared,
    adj_r2 = s$adj.r.squared, f = unname(s$fstatistic), loglik = c(logLik(fit)), aic = AIC(fit),
    bic = BIC(fit), fitted = unname(fitted(fit)), residuals = unname(residuals(fit)),
    mean = unname(predict(fit, new, interval = "confidence")),
    prediction = unname(predict(fit, new, interval = "prediction", weights = weights))
  )
}
robust <- function(fit) {
  kinds <- c("HC0", "HC1", "HC2", "HC3")
  sapply(kinds, function(kind) unname(sandwich::vcovHC(fit, type = kind)), simplify = FALSE)
}

cement <- dataset("cement")
cars <- dataset("mtcars")
prestige <- dataset("prestige")
weighted <- lm(mpg ~ wt + hp + factor(cyl), cars, weights = carb)
plain <- lm(y ~ ., cement)
two <- lm(cbind(mpg, qsec) ~ wt + hp + am, cars)
joint <- car::linearHypothesis(two, cbind(0, 0, diag(2)), rhs = matrix(c(0, 1), 2, 2))
set.seed(1)
family <- multcomp::glht(plain, cbind(0, diag(4)))
exact <- mvtnorm::GenzBretz(maxpts = 2e6, abseps = 1e-6)

store("ols", list(
  plain = described(plain, cement[1:3, ]),
  weighted = described(weighted, cars[1:3, ], cars$carb[1:3]),
  origin = described(lm(mpg ~ 0 + wt + hp, cars), cars[1:3, ]),
  missing = described(lm(prestige ~ log(income) + education * type, prestige), prestige[1:3, ]),
  offset = unname(coef(summary(lm(mpg ~ wt + offset(qsec), cars)))),
  robust = robust(weighted),
  cluster = unname(sandwich::vcovCL(weighted, cluster = cars$gear, type = "HC1")),
  robust_f = car::linearHypothesis(weighted, c("wt = -3", "hp = 0"), white.adjust = "hc3")$F[2],
  pillai = unname(stats:::Pillai(Re(eigen(solve(joint$SSPE, joint$SSPH))$values), 2, two$df.residual)),
  max_t = c(summary(family, test = multcomp::adjusted(algorithm = exact))$test$pvalues),
  likelihood_ratio = lmtest::lrtest(lm(y ~ x1 + x2, cement), plain)[2, "Pr(>Chisq)"]
))
