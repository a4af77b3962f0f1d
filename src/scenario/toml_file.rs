//! Walks through a TOML file, and reports each name and each value with its place.

use std::ops::Range;
use std::path::Path;

use flitwise_base::config::{Diagnostic, Location, Value};
use toml::Table;
use toml::de::{DeTable, DeValue};

use super::check;
use super::registry::Registry;
use super::sections::FAULT;

/// The TOML parser's own limit on the depth of arrays, tables and dotted keys.
const MAX_NESTING: usize = 80;

/// The quotation marks that word processors put in the place of straight ones.
const CURLY_QUOTES: [char; 4] = ['\u{2018}', '\u{2019}', '\u{201C}', '\u{201D}'];

/// Works out a place in the file. That means counting its lines, so it is done only on demand.
type Locate<'a> = &'a dyn Fn() -> Location;

/// One thing that the file holds. Every name is in full, with its table spelled as we spell it.
pub enum Item<'a> {
    /// The name of a table or of a key. It is reported before what it holds.
    Name { name: &'a str, at: Locate<'a> },
    /// The value of a key. A table that no declaration knows is reported as a value too.
    Value { key: &'a str, value: &'a Value, name_at: Locate<'a>, value_at: Locate<'a> },
}

type Visit<'a> = &'a mut dyn FnMut(Item) -> Result<(), Diagnostic>;

/// Calls `visit` for each item of `text`, in the order of the file, until it fails.
pub fn read(registry: &Registry, text: &str, path: &Path, visit: Visit) -> Result<(), Diagnostic> {
    let file = TomlFile { registry, text, path };
    let spans = DeTable::parse(text).map_err(|error| file.syntax_error(&error))?;
    let values = text.parse::<Table>().map_err(|error| file.syntax_error(&error))?;
    file.walk("", spans.get_ref(), values, visit)
}

struct TomlFile<'a> {
    registry: &'a Registry,
    text: &'a str,
    path: &'a Path,
}

impl TomlFile<'_> {
    fn locate(&self, span: Range<usize>) -> Location {
        Location::in_text(self.path, self.text, span)
    }

    /// Visits one table, whose keys start with `prefix`. `spans` and `values` are two parses of that table.
    fn walk(&self, prefix: &str, spans: &DeTable, mut values: Table, visit: Visit) -> Result<(), Diagnostic> {
        let mut in_order = Vec::from_iter(spans.iter());
        in_order.sort_by_key(|(name, _)| name.span().start);
        for (name, spanned) in in_order {
            let key = self.registry.canonical(&format!("{prefix}{}", name.get_ref()));
            let name_at = &|| self.locate(name.span());
            visit(Item::Name { name: &key, at: name_at })?;
            let Some(value) = values.remove(name.get_ref().as_ref()) else { continue };
            match (spanned.get_ref(), value) {
                (DeValue::Table(spans), toml::Value::Table(values)) if check::is_table(self.registry, &key) => {
                    self.walk(&format!("{key}."), spans, values, visit)?;
                }
                (DeValue::Array(spans), toml::Value::Array(faults))
                    if key == FAULT && faults.iter().all(toml::Value::is_table) =>
                {
                    for (number, (spanned, fault)) in (1..).zip(spans.iter().zip(faults)) {
                        self.walk_fault(number, spanned, fault, visit)?;
                    }
                }
                (_, value) => {
                    let value = &check::from_toml(value);
                    visit(Item::Value { key: &key, value, name_at, value_at: &|| self.locate(spanned.span()) })?;
                }
            }
        }
        Ok(())
    }

    fn walk_fault(
        &self,
        number: usize,
        spanned: &toml::Spanned<DeValue>,
        fault: toml::Value,
        visit: Visit,
    ) -> Result<(), Diagnostic> {
        check::check_fault_number(number).map_err(|error| error.at(self.locate(spanned.span())))?;
        match (spanned.get_ref(), fault) {
            (DeValue::Table(spans), toml::Value::Table(values)) if !values.is_empty() => {
                self.walk(&format!("{FAULT}.{number}."), spans, values, visit)
            }
            _ => {
                let error = Diagnostic::new("this fault is empty", "give it a `kind`, or remove it");
                Err(error.at(self.locate(spanned.span())))
            }
        }
    }

    /// Describes a syntax error, with a remedy for its likeliest cause.
    fn syntax_error(&self, error: &toml::de::Error) -> Diagnostic {
        let location = self.locate(error.span().unwrap_or(0..0));
        let line = match &location {
            Location::Line(excerpt) => self.text.lines().nth(excerpt.line - 1),
            _ => None,
        };
        let remedy = line.map_or("a scenario must be valid TOML", remedy_for_line);
        Diagnostic::new(error.message().trim_end().replace('\n', ": "), remedy).at(location)
    }
}

/// Returns the remedy for a line at which the TOML parser has stopped.
fn remedy_for_line(line: &str) -> &'static str {
    if line.parse::<Table>().is_ok() {
        "this line is valid alone, so look above it for the same key or table, or for a bracket or a quote left open"
    } else if line.starts_with("Nodes ") {
        "give a connection matrix as `--set workload.path=FILE`"
    } else if line.contains('\u{A0}') {
        "replace the no-break space in this line with a plain one"
    } else if line.contains(CURLY_QUOTES) {
        "replace the curly quotes in this line with straight ones"
    } else if line.matches(['[', '{', '.']).count() >= MAX_NESTING {
        "nest at most 80 deep"
    } else {
        "a scenario is TOML: in a file, words and quantities need quotes, as in size = \"4KiB\""
    }
}
