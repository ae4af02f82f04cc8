//! Turns a probe's description into its definitions, and installs them.
