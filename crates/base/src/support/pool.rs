//! A slab of items under small numbers.

use std::ops::{Index, IndexMut};

use super::growth::push_sparingly;

/// Marks the entry of `next_free` of a number that is in use. Only builds with debug assertions keep the mark.
const IN_USE: u32 = u32::MAX;

/// Stores items under small numbers, and reuses the numbers in the order in which they were released, so that memory
/// is walked in order.
///
/// `insert` gives a number, `pool[number]` is the item, and `release` frees the number. A released item stays readable
/// until its number is given out again.
pub struct Pool<T> {
    items: Vec<T>,
    /// The list of free numbers: for each of them, the one that was released next.
    next_free: Vec<u32>,
    /// The ends of that list, which mean nothing while it is empty, and its length.
    first_free: u32,
    last_free: u32,
    free_count: u32,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), next_free: Vec::new(), first_free: 0, last_free: 0, free_count: 0 }
    }

    /// Returns how many numbers are in use.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.items.len() - self.free_count as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns how many different numbers have ever been given out. All of them are below this.
    #[inline]
    pub fn slots(&self) -> usize {
        self.items.len()
    }

    /// Returns the number that `insert` will give next.
    pub fn next_number(&self) -> u32 {
        if self.free_count == 0 { self.items.len() as u32 } else { self.first_free }
    }

    #[inline(always)]
    pub fn insert(&mut self, item: T) -> u32 {
        if self.free_count == 0 {
            std::hint::cold_path();
            push_sparingly(&mut self.items, item);
            push_sparingly(&mut self.next_free, IN_USE);
            return self.items.len() as u32 - 1;
        }
        let number = self.first_free;
        self.first_free = self.next_free[number as usize];
        self.free_count -= 1;
        if cfg!(debug_assertions) {
            self.next_free[number as usize] = IN_USE;
        }
        self.items[number as usize] = item;
        number
    }

    /// Frees a number, which must be in use.
    #[inline(always)]
    pub fn release(&mut self, number: u32) {
        if cfg!(debug_assertions) {
            let mark = std::mem::replace(&mut self.next_free[number as usize], number);
            assert!(mark == IN_USE, "number {number} of a pool is released twice");
        }
        if self.free_count == 0 {
            self.first_free = number;
        } else {
            self.next_free[self.last_free as usize] = number;
        }
        self.last_free = number;
        self.free_count += 1;
    }

    /// Returns the latest item under a number, even if it has been released, or `None` if the number has never been
    /// used.
    #[inline]
    pub fn get(&self, number: u32) -> Option<&T> {
        self.items.get(number as usize)
    }

    /// Returns the latest item under each number from zero up, including those that have been released.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }

    /// Returns the same items as `iter`, to be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut()
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize]
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.items[number as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_reused_in_the_order_of_their_release() {
        let mut pool = Pool::new();
        assert_eq!(['a', 'b', 'c'].map(|item| pool.insert(item)), [0, 1, 2]);
        pool.release(2);
        pool.release(0);
        assert_eq!(pool.len(), 1);
        assert_eq!(pool.next_number(), 2);
        assert_eq!(['d', 'e', 'f'].map(|item| pool.insert(item)), [2, 0, 3]);
        assert_eq!(String::from_iter(pool.iter()), "ebdf");
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic = "released twice"]
    fn a_second_release_is_caught() {
        let mut pool = Pool::new();
        let number = pool.insert(());
        pool.release(number);
        pool.release(number);
    }
}
