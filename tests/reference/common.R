# Each script here writes the JSON file beside it. Run them from the top of the checkout:
#   Rscript tests/reference/ols.R
dataset <- function(name) {
  path <- file.path("python/hatmatrix/datasets", paste0(name, ".csv"))
  read.csv(path, stringsAsFactors = TRUE, na.strings = "")
}

store <- function(topic, answers) {
  path <- file.path("tests/reference", paste0(topic, ".json"))
  jsonlite::write_json(answers, path, digits = I(15), auto_unbox = TRUE, na = "null")
}
