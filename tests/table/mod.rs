//! The API table, against the vendors' headers and libraries.

mod coverage;
mod declarations;
