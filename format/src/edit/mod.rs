pub mod builder;
pub mod pack;
pub mod seal;
