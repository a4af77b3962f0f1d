//! The keys of a scenario: how they are declared, how they are read, and how bad input is reported.
//!
//! Each key is declared once, with [`keys!`], beside the code that reads it. The parser of scenarios, the JSON schema,
//! the reference page, the rules for variants and vendors, equal hardware and the sensitivity study all work from
//! these declarations.
//!
//! ```text
//! keys! {
//!     /// The cables and ports of the pod.
//!     pub static TABLE = "link";
//!
//!     /// The length of each cable.
//!     pub CABLE: Millimetres = "cable" {
//!         default: Millimetres(3000),
//!         range: Millimetres(0)..=Millimetres(1_000_000),
//!         basis: Assumed,
//!         scope: Fabric,
//!         roles: [Device],
//!     }
//! }
//!
//! fn configure(resolver: &mut Resolver) -> Result<Config, Diagnostic> {
//!     Ok(Config { cable: resolver.get(&CABLE)? })
//! }
//! ```
//!
//! A [`Resolver`] records each value that it hands out. That record is the resolved scenario of a result, and a key
//! that the user gave and nothing read draws the warning that it is ignored.

mod diagnostic;
mod key;
mod resolver;
#[cfg(test)]
mod tests;
mod value;

pub use serde_json::Value;

pub use self::diagnostic::{Diagnostic, Excerpt, Location};
pub use self::key::{AnyKey, Basis, Declaration, Key, KeyRef, Role, Scope, Table};
pub use self::resolver::{KeyNames, Resolver, Values};
pub use self::value::{Choice, KeyValue, NodeList, ValueType};
pub use crate::{choices, keys};
