source("tests/reference/common.R")
suppressMessages({library(car); library(lmtest); library(nortest)})

prestige <- na.omit(dataset("prestige"))
fits <- list(
  plain = lm(prestige ~ education + log(income) + type, prestige),
  weighted = lm(prestige ~ education + log(income) + type, prestige, weights = education)
)
by_row <- function(fit) list(
  leverage = hatvalues(fit), studentized = rstandard(fit), external = rstudent(fit),
  cook = cooks.distance(fit), dffits = dffits(fit), covratio = covratio(fit)
)
test <- function(result) list(statistic = unname(result$statistic), p = unname(result$p.value))
crime <- lm(y ~ ., dataset("uscrime"))
stack <- lm(stack.loss ~ ., dataset("stackloss"))
faithful <- lm(waiting ~ eruptions, dataset("faithful"))
normal <- function(fit) lapply(
  list(`shapiro-wilk` = shapiro.test, `shapiro-francia` = sf.test, `anderson-darling` = ad.test, lilliefors = lillie.test),
  function(f) test(f(residuals(fit)))
)
spread <- ncvTest(fits$weighted)

store("diagnostics", list(
  influence = lapply(fits, function(fit) lapply(by_row(fit), unname)),
  dfbetas = lapply(fits, function(fit) unname(dfbetas(fit))),
  vif = lapply(fits, function(fit) unname(vif(fit))),
  normality = list(uscrime = normal(crime), stackloss = normal(stack), faithful = normal(faithful)),
  koenker = test(bptest(crime)), breusch_pagan = test(bptest(crime, studentize = FALSE)),
  against_fitted = list(statistic = spread$ChiSquare, p = spread$p),
  durbin_watson = list(
    uscrime = test(dwtest(crime)), stackloss = test(dwtest(stack)), faithful = test(dwtest(faithful))
  )
))
