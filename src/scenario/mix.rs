//! Workloads that run together: `[mix.NAME]`, with any keys of `[workload]`.

use super::{Error, Place, variants};

pub const TABLE: &str = "mix";
/// Each has phases of its own, and all are numbered in a byte.
const MOST: usize = 16;

/// The workload that a key is in, and the rest of the key, which is empty for the workload's own table.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix("mix.")?;
    Some(rest.split_once('.').unwrap_or((rest, "")))
}

pub fn check_name(name: &str, others: &[String]) -> Result<(), Error> {
    let (cause, remedy) = match name {
        _ if !variants::is_plain(name) => {
            ("cannot name a workload", "use up to 32 letters, digits, `-` and `_`".into())
        }
        "workload" | "program" => ("names another part of a mix", "choose another name, such as `loads`".into()),
        _ if others.len() == MOST => ("is one workload too many", format!("mix at most {MOST}")),
        _ => return Ok(()),
    };
    Err(Error::new(format!("`{name}` {cause}"), Place::Nowhere, remedy))
}

/// A message about `[workload]`, as it reads for the workload `name` of a mix.
pub fn reword(text: &str, name: &str) -> String {
    text.replace("`workload.", &format!("`{TABLE}.{name}."))
}
