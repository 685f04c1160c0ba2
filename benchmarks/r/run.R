# The R side of benchmarks.common.run_r: load a job, evaluate its code, store the value.
suppressMessages(library(mgcv))

directory <- commandArgs(trailingOnly = TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"), simplifyDataFrame = FALSE,
                          simplifyMatrix = FALSE)
settings <- job$settings

path <- file.path(directory, "values")
data <- as.data.frame(matrix(readBin(path, "double", file.size(path) / 8, endian = "little"),
                             ncol = length(job$columns), dimnames = list(NULL, job$columns)))
for (name in names(job$levels)) {
  data[[name]] <- factor(as.integer(data[[name]]), seq_along(job$levels[[name]]),
                         job$levels[[name]])
}

result_path <- file.path(directory, "result.json")
result <- eval(parse(text = job$code))
jsonlite::write_json(result, result_path, digits = NA, auto_unbox = TRUE, na = "null")
