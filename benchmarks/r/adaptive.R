# Mean squared error of mgcv's adaptive smooth at its defaults, for every replication and function.

scores <- list()
for (sample in split(data, data$replication)) {
  for (name in settings$functions) {
    rows <- data.frame(x = sample$x, y = sample[[name]] + sample[[paste(name, "noise")]])
    fit <- suppressWarnings(bam(y ~ s(x, bs = "ad"), data = rows, method = "fREML",
                                chunk.size = nrow(rows), use.chol = TRUE))
    scores[[length(scores) + 1]] <- list("function" = name,
                                         mse = mean((fitted(fit) - sample[[name]])^2))
  }
}
scores
