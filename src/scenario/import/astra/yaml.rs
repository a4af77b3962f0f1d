//! Reads a YAML mapping whose values are lists, and keeps the line of each key and item for messages.

use std::collections::BTreeMap;
use std::str::Chars;

use flitwise_base::config::Diagnostic;
use yaml_rust2::parser::{Event, Parser};

use crate::scenario::import::source::SourceFile;

/// One item of a list, with the line that it is on.
#[derive(Clone)]
pub struct Item {
    pub text: String,
    pub line: usize,
}

/// The value of one key, with the line that the key is on.
pub struct Entry {
    pub line: usize,
    /// The items, of which a single value has one. A mapping, or a list that holds lists or mappings, gives `None`.
    pub items: Option<Vec<Item>>,
}

struct Reader<'a> {
    file: SourceFile<'a>,
    parser: Parser<Chars<'a>>,
    /// The values that aliases may refer to.
    anchors: BTreeMap<usize, Vec<Item>>,
}

/// Returns the entries of the file's first document, by key.
pub fn entries(file: SourceFile) -> Result<BTreeMap<String, Entry>, Diagnostic> {
    let mut reader = Reader { file, parser: Parser::new_from_str(file.text), anchors: BTreeMap::new() };
    let not_a_mapping = |line: usize| {
        let remedy = "write each key on a line of its own, with a space after the colon, as in `npus_count: [ 8 ]`";
        file.error(line, "the network file is not a YAML mapping of keys to lists", remedy)
    };
    loop {
        match reader.next()? {
            (Event::StreamStart | Event::DocumentStart, _) => {}
            (Event::MappingStart(..), _) => break,
            (_, line) => return Err(not_a_mapping(line)),
        }
    }
    let mut entries = BTreeMap::new();
    loop {
        match reader.next()? {
            (Event::MappingEnd, _) => return Ok(entries),
            (Event::Scalar(key, ..), line) if entries.contains_key(&key) => {
                return Err(file.error(line, format!("`{key}` is given twice"), "keep one"));
            }
            (Event::Scalar(key, ..), line) => {
                entries.insert(key, Entry { line, items: reader.value()? });
            }
            (_, line) => return Err(not_a_mapping(line)),
        }
    }
}

impl Reader<'_> {
    /// Returns the next event and its line.
    fn next(&mut self) -> Result<(Event, usize), Diagnostic> {
        match self.parser.next_token() {
            Ok((event, marker)) => Ok((event, marker.line())),
            Err(error) => Err(self.file.error(
                error.marker().line(),
                format!("the network file is not valid YAML: {}", error.info()),
                "check this line and the one before; an entry is written like `npus_count: [ 8, 4 ]`",
            )),
        }
    }

    /// Reads one value to its end, however deeply it nests.
    fn value(&mut self) -> Result<Option<Vec<Item>>, Diagnostic> {
        let mut items = Vec::new();
        let mut is_flat = true;
        let mut list_anchor = 0;
        let mut depth = 0;
        loop {
            match self.next()? {
                (Event::Scalar(text, _, anchor, _), line) => {
                    let item = Item { text, line };
                    self.anchors.insert(anchor, vec![item.clone()]);
                    items.push(item);
                }
                (Event::Alias(anchor), _) => match self.anchors.get(&anchor) {
                    Some(known) if depth == 0 || known.len() == 1 => items.extend_from_slice(known),
                    _ => is_flat = false,
                },
                (Event::SequenceStart(anchor, _), _) if depth == 0 => {
                    list_anchor = anchor;
                    depth = 1;
                }
                (Event::SequenceStart(..) | Event::MappingStart(..), _) => {
                    is_flat = false;
                    depth += 1;
                }
                (Event::SequenceEnd | Event::MappingEnd, _) => depth -= 1,
                _ => return Ok(None),
            }
            if depth == 0 {
                break;
            }
        }
        if !is_flat {
            return Ok(None);
        }
        self.anchors.insert(list_anchor, items.clone());
        Ok(Some(items))
    }
}
