//! Runs of several processes.
