//! Every way by which a program reaches the runtime.
