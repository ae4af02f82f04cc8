//! Builders for perf.data and ELF, a fake host and a naive resolver, for tests.
