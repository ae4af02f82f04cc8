//! Tracepoint formats and their print templates.
