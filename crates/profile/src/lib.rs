//! Turns records into resolved, aggregated samples.
