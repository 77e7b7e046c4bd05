source("tests/reference/common.R")
suppressMessages(library(leaps))

uscrime <- dataset("uscrime")
found <- leaps(uscrime[, -16], uscrime$y, names = names(uscrime)[-16])
birthwt <- dataset("birthwt")
birthwt$race <- factor(birthwt$race)
path <- function(fit, scope, ...) {
  end <- step(fit, scope, trace = 0, ...)
  list(steps = I(trimws(as.character(end$anova$Step[-1]))), aic = AIC(end))
}
scope <- ~ age + lwt + race + smoke + ptl + ht + ui + ftv

store("selection", list(
  leaps = list(terms = unname(apply(found$which, 1, function(row) I(names(which(row))))), cp = found$Cp),
  step = list(
    both = path(lm(y ~ 1, uscrime), formula(lm(y ~ ., uscrime))),
    backward = path(lm(y ~ ., uscrime), list(lower = ~1), direction = "backward", k = log(47)),
    factors = path(lm(bwt ~ 1, birthwt), update(scope, ~ .^2)),
    logit = path(glm(low ~ 1, binomial, birthwt), scope)
  )
))
