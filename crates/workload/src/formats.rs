//! The readers of other tools' workload files. Each reader returns a [`Blueprint`](crate::Blueprint).

pub mod chakra;
mod file_kind;
mod file_signatures;
pub mod htsim;
pub mod msccl;
pub mod simai;
mod text_file;

pub use self::file_kind::FileKind;
pub use self::text_file::TextFile;
