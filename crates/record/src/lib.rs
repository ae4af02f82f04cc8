//! Event syntax, opening events, and the recording and counting loops.
