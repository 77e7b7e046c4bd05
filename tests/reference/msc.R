# PLS of tecator's fat after multiplicative scatter correction. Run from this folder.
library(pls)
meat <- read.csv("../../python/hatmatrix/datasets/tecator.csv")
data <- data.frame(fat = meat$fat, spectra = I(as.matrix(meat[, -(1:3)])))
fit <- plsr(fat ~ msc(spectra), ncomp = 6, data = data[1:170, ])
predicted <- drop(predict(fit, data[-(1:170), ], ncomp = 6))
jsonlite::write_json(list(predicted = unname(predicted)), "msc.json", digits = NA)
