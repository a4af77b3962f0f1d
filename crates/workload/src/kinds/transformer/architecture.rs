//! The architecture of a transformer: its dimensions, where they come from, and the counts that follow from them.

mod catalogue;
mod config_file;
mod dimensions;
mod keys;
#[cfg(test)]
mod tests;

use std::path::Path;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::Inputs;

pub use self::catalogue::is_model_name;
pub use self::dimensions::{Architecture, Attention, Experts};
pub use self::keys::{HEADS, LAYERS, MODEL, TABLE};

impl Architecture {
    /// Reads `workload.model` and the keys for dimensions, which override it. A `config.json` is added to `inputs`.
    pub fn open(resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let Some(written) = resolver.get_optional(&MODEL)? else { return keys::resolve(resolver, None) };
        let model = match catalogue::find(&written) {
            Some(model) => {
                resolver.record(&MODEL, model.name.clone().unwrap_or(written));
                model
            }
            None => config_file::read(Path::new(&written), resolver, inputs)?,
        };
        keys::resolve(resolver, Some(&model))
    }
}
