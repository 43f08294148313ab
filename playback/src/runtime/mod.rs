pub mod calls;
pub mod exports;
pub mod loader;
pub mod machine;
pub mod search;
pub mod unpacking;
