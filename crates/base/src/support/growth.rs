//! Growing a table without wasting memory.

/// Pushes an item, and grows the capacity by a quarter or less where `Vec` would double it. A large pod has thousands
/// of each table.
#[inline(always)]
pub fn push_sparingly<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        std::hint::cold_path();
        items.reserve_exact((1 << items.len().max(16).ilog2()) / 4);
    }
    items.push(item);
}
