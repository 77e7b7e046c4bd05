source("tests/reference/common.R")
suppressMessages({library(MASS); library(car)})

trees <- dataset("trees")
prestige <- dataset("prestige")
fits <- list(
  trees = lm(Volume ~ Girth + Height, trees), wool = lm(cycles ~ len + amp + load, dataset("wool")),
  prestige = lm(income ~ education + women, prestige)
)
box_cox <- function(fit) {
  found <- powerTransform(fit)
  list(
    power = unname(found$lambda), tests = sapply(0:1, function(power) testTransform(found, power)$LRT),
    profile = boxcox(fit, seq(-2, 2, by = 0.5), plotit = FALSE)$y
  )
}
box_tidwell <- function(...) unname(boxTidwell(..., tol = 1e-10, max.iter = 500)$result[, 1:2, drop = FALSE])

store("transformations", list(
  box_cox = lapply(fits, box_cox),
  box_tidwell = list(
    trees = box_tidwell(Volume ~ Girth, ~Height, data = trees),
    prestige = box_tidwell(prestige ~ income + education, ~ poly(women, 2), data = prestige)
  )
))
