//! Reads the attributes and the children of an XML element, with diagnostics that point at its line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use flitwise_base::config::Diagnostic;
use roxmltree::{Document, Node};

use crate::formats::text_file::TextFile;

/// A parsed XML file.
pub struct XmlFile<'a> {
    file: TextFile<'a>,
    document: Document<'a>,
    /// The offset at which each line starts.
    line_starts: Vec<usize>,
}

impl<'a> XmlFile<'a> {
    pub fn parse(file: TextFile<'a>) -> Result<Self, Diagnostic> {
        let document = Document::parse(file.text).map_err(|error| {
            // The parser reports an error that has no position, such as an unexpected end, at the first line.
            let line = if error.pos().row == 1 { file.text.lines().count() } else { error.pos().row as usize };
            file.error(line, format!("it is not XML: {error}"), "check that the file is complete")
        })?;
        let later_starts = file.text.match_indices('\n').map(|(offset, _)| offset + 1);
        Ok(Self { file, document, line_starts: [0].into_iter().chain(later_starts).collect() })
    }

    pub fn root(&self) -> Element<'_> {
        Element { node: self.document.root_element(), file: self.file, line_starts: &self.line_starts }
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    node: Node<'a, 'a>,
    pub file: TextFile<'a>,
    line_starts: &'a [usize],
}

impl<'a> Element<'a> {
    pub fn tag(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn line(self) -> usize {
        self.line_starts.partition_point(|&start| start <= self.node.range().start)
    }

    pub fn error(self, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        self.file.error(self.line(), cause, remedy)
    }

    pub fn optional_text(self, name: &str) -> Option<&'a str> {
        self.node.attribute(name)
    }

    pub fn text(self, name: &str) -> Result<&'a str, Diagnostic> {
        self.optional_text(name).ok_or_else(|| self.error(format!("<{}> has no `{name}`", self.tag()), "add it"))
    }

    pub fn number(self, name: &str, range: RangeInclusive<i64>) -> Result<i64, Diagnostic> {
        let text = self.text(name)?;
        match text.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => {
                let cause = format!("`{name}` is {text:?}, and must be from {} to {}", range.start(), range.end());
                Err(self.error(cause, "correct it"))
            }
        }
    }

    pub fn optional_number(self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Diagnostic> {
        if self.node.has_attribute(name) { self.number(name, range).map(Some) } else { Ok(None) }
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// Returns the children in the order of their attribute `key`. They must all have this `tag`, and be numbered from
    /// 0 without gaps. The `<copy>` elements of a `<gpu>` are left out.
    pub fn numbered_children(self, tag: &str, key: &str) -> Result<Vec<Self>, Diagnostic> {
        let is_copy = |child: &Self| self.tag() == "gpu" && child.tag() == "copy";
        let children: Vec<Self> = self.children().filter(|child| !is_copy(child)).collect();
        let mut by_number = BTreeMap::new();
        for &child in &children {
            if child.tag() != tag {
                let cause = format!("<{}> is found where a <{tag}> is expected", child.tag());
                return Err(child.error(cause, "the nesting is algo, gpu, tb, step"));
            }
            let number = child.number(key, 0..=children.len() as i64 - 1)?;
            if by_number.insert(number, child).is_some() {
                let cause = format!("another <{tag}> has the same `{key}`");
                return Err(child.error(cause, "number them from 0, without gaps"));
            }
        }
        Ok(by_number.into_values().collect())
    }
}
