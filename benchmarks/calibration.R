# The p-value of each smooth under REML, for every response column. The responses share their
# covariates, so the bases are built once.
setup <- bam(as.formula(settings$formula), data = transform(data, y = y0), fit = FALSE)
lapply(data[grep("^y", names(data))], function(y) {
  setup$y <- setup$mf$y <- y
  I(summary(bam(G = setup, method = "fREML", use.chol = TRUE))$s.pv)
})
