//! Writing a file so that it is whole or absent.
//!
//! The contents go to a draft beside the file, named `.NAME.RANDOM.tmp`, which then takes the file's name in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::inputs::resolved;

const DRAFT_SUFFIX: &str = ".tmp";

/// The most characters of a file's name that its draft's name repeats.
const MAX_DRAFT_NAME: usize = 32;

/// Returns the file that `path` leads to, or `None` for a device or a pipe, which must be written in place.
fn target(path: &Path) -> io::Result<Option<PathBuf>> {
    let ends_like_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
    if path.is_dir() || ends_like_folder || path.file_name().is_none() {
        return Err(io::Error::other("it names a folder, not a file"));
    }
    if path.exists() && !path.is_file() {
        return Ok(None);
    }
    Ok(Some(resolved(path)))
}

/// Makes a draft with the permissions of the file that it will replace, or else with those of any new file.
fn draft(target: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let name: String = target.file_name().unwrap_or_default().to_string_lossy().chars().take(MAX_DRAFT_NAME).collect();
    let mut draft = tempfile::Builder::new()
        .prefix(&format!(".{name}."))
        .suffix(DRAFT_SUFFIX)
        .make_in(target.parent().unwrap_or(target), |path| File::create_new(path))?;
    if let Ok(old) = target.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_data()?;
    Ok(draft)
}

/// Finds out whether [`write()`] would succeed, and leaves nothing behind.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let Some(target) = target(path)? else { return Ok(()) };
    match File::options().append(true).open(&target) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => tempfile::tempfile_in(target.parent().unwrap_or(&target)).map(drop),
    }
}

/// Writes a file, or replaces it and keeps its permissions.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let replace = || {
        let Some(target) = target(path)? else { return fs::write(path, bytes) };
        draft(&target, bytes)?.persist(target)?;
        Ok(())
    };
    replace().map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
}

/// Writes a file that must not exist yet. Of two processes that try at once, one gets `AlreadyExists`.
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(&resolved(path), bytes)?.persist_noclobber(path)?;
    Ok(())
}

/// Removes the drafts that killed writers left in `folder`, of the files whose names `is_ours` accepts.
pub fn remove_drafts(folder: &Path, is_ours: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let inner = name.strip_prefix('.').and_then(|name| name.strip_suffix(DRAFT_SUFFIX));
        if inner.and_then(|inner| inner.rsplit_once('.')).is_some_and(|(file, _random)| is_ours(file)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
