# The minimum wall time of settings$call over the thread counts. The call, and the
# settings$setup that runs once before it, can use the variables defined here.
threads <- parallel::detectCores()
path <- tempfile()

fit_bam <- function(data) {
  bam(as.formula(settings$formula), settings$family, data, discrete = TRUE, nthreads = threads)
}

eval(parse(text = settings$setup))
call <- parse(text = settings$call)
best <- Inf
for (threads in if (settings$threaded) unique(c(1, threads)) else 1) {
  elapsed <- 0
  while (elapsed < settings$budget) {
    start <- Sys.time()
    eval(call)
    seconds <- as.numeric(Sys.time() - start, units = "secs")
    best <- min(best, seconds)
    elapsed <- elapsed + seconds
  }
}
best
