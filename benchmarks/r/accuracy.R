# Mean squared error and interval coverage of y ~ s(x, k = k) under REML, for every
# replication, test function and k. The functions of a replication share x, so each
# thin-plate basis, which costs more than a fit, is built once.

fit_with_basis <- function(setup, y) {
  if (length(y) <= 100) {
    setup$y <- y
    return(gam(G = setup, method = "REML"))
  }
  # The same model and criterion, by mgcv's faster route.
  basis <- setup$X[, -1]
  bam(y ~ basis, paraPen = list(basis = setup$S), method = "fREML", chunk.size = length(y),
      use.chol = TRUE)
}

scores <- list()
for (sample in split(data, data$replication)) {
  for (k in settings$k) {
    setup <- gam(x ~ s(x_copy, k = k), data = list(x = sample$x, x_copy = sample$x), fit = FALSE)
    for (name in settings$functions) {
      truth <- sample[[name]]
      fit <- fit_with_basis(setup, truth + sample[[paste(name, "noise")]])
      error <- drop(setup$X %*% coef(fit)) - truth
      se <- sqrt(rowSums((setup$X %*% fit$Vp) * setup$X))
      scores[[length(scores) + 1]] <- list(
        "function" = name, k = k, mse = mean(error^2),
        coverage = mean(abs(error) <= qnorm(0.975) * se)
      )
    }
  }
}
scores
