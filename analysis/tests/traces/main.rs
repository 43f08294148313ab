//! The analyses, on small traces that the tests write. They need no GPU, runtime or compiler.

#[macro_use]
mod builder;

mod diff;
mod findings;
mod formatting;
mod races;
mod slicing;
mod writers;
