"""B-spline bases, their knots and penalties, and the kernels that evaluate them."""
