//! The connection matrices of htsim (`.cm`), which list flows that start at a time or on a trigger.

mod cluster;
mod driver;
mod flows;
mod matrix;
mod parse;

pub use self::parse::{is_matrix, read};
