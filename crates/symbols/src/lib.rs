//! Decides which source names an object, and keeps the evidence.
