//! System calls, ring buffers, procfs, sysfs and tracefs.
