//! The decoded fields of one flit or frame. They form a tree, which is stored flat so that its memory can be reused.

use std::borrow::Cow;
use std::ops::Range;

use crate::anatomy::Layer;

/// A tree of named values, in depth-first order. The methods append one item each, and can be chained.
#[derive(Default)]
pub struct Fields {
    pub items: Vec<Item>,
    /// The storage that [`Value::Bytes`] refers to.
    pub bytes: Vec<u8>,
}

/// A name and its value. The elements of a list have an empty name.
pub struct Item(pub Cow<'static, str>, pub Value);

/// The value of a field, or a marker that opens or closes a group or a list.
pub enum Value {
    Number(u64),
    /// A number that is too wide for JSON, or that is best read as bits.
    Hex(u128),
    Flag(bool),
    Word(Cow<'static, str>),
    /// A range of [`Fields::bytes`].
    Bytes(Range<usize>),
    Group,
    List,
    EndGroup,
    EndList,
}

impl Fields {
    fn push(&mut self, name: &'static str, value: Value) -> &mut Self {
        self.items.push(Item(name.into(), value));
        self
    }

    pub fn number(&mut self, name: &'static str, value: impl Into<u64>) -> &mut Self {
        self.push(name, Value::Number(value.into()))
    }

    pub fn hex(&mut self, name: &'static str, value: impl Into<u128>) -> &mut Self {
        self.push(name, Value::Hex(value.into()))
    }

    pub fn flag(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.push(name, Value::Flag(value))
    }

    pub fn word(&mut self, name: &'static str, value: &'static str) -> &mut Self {
        self.push(name, Value::Word(value.into()))
    }

    pub fn bytes(&mut self, name: &'static str, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self.push(name, Value::Bytes(self.bytes.len() - bytes.len()..self.bytes.len()))
    }

    pub fn group(&mut self, name: &'static str) -> &mut Self {
        self.push(name, Value::Group)
    }

    pub fn end_group(&mut self) -> &mut Self {
        self.push("", Value::EndGroup)
    }

    pub fn list(&mut self, name: &'static str) -> &mut Self {
        self.push(name, Value::List)
    }

    pub fn end_list(&mut self) -> &mut Self {
        self.push("", Value::EndList)
    }

    /// Appends a list of numbers.
    pub fn numbers(&mut self, name: &'static str, values: impl IntoIterator<Item = u64>) -> &mut Self {
        self.list(name);
        for value in values {
            self.number("", value);
        }
        self.end_list()
    }

    /// Appends the layers that `explain` shows at length. Names are shortened, and filler fields are left out.
    pub fn layers(&mut self, layers: &[Layer]) {
        let joined = |name: &str, separator: &str| {
            let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            words.map(str::to_lowercase).collect::<Vec<_>>().join(separator)
        };
        self.list("layers");
        for Layer { name, basis, bytes, fields } in layers {
            let kind = joined(name.split([':', ',']).next().unwrap_or_default(), "-");
            self.group("").push("kind", Value::Word(kind.into())).word("basis", basis);
            for (index, field) in fields.iter().enumerate() {
                let repeats = fields[..index].iter().any(|earlier| earlier.name == field.name);
                let name = joined(field.name, "_");
                let name = if repeats || name == "kind" { name + "_2" } else { name };
                let value = if field.bits > 24 { Value::Hex(field.value) } else { Value::Number(field.value as u64) };
                if !["reserved", "zeros", "free"].contains(&field.name) {
                    self.items.push(Item(name.into(), value));
                }
            }
            if fields.is_empty() {
                self.bytes("bytes", bytes);
            }
            self.end_group();
        }
        self.end_list();
    }
}
