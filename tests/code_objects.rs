//! Code objects that are compiled at run time, compressed, or kept outside the program.
