//! Empty: the work is to build its dependencies.
