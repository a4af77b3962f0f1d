/// Items under small numbers, which are reused in turn so that memory is walked in order.
pub struct Pool<T> {
    pub items: Vec<T>,
    /// By number: the one that was released after it.
    next_free: Vec<u32>,
    /// The first and the last of those that are free, and how many are.
    first: u32,
    last: u32,
    free: u32,
}

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), next_free: Vec::new(), first: 0, last: 0, free: 0 }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.items.len() - self.free as usize
    }

    /// The number that `insert` will give next.
    pub fn next_number(&self) -> u32 {
        if self.free == 0 { self.items.len() as u32 } else { self.first }
    }

    #[inline(always)]
    pub fn insert(&mut self, item: T) -> u32 {
        if self.free == 0 {
            std::hint::cold_path();
            super::push_sparingly(&mut self.items, item);
            super::push_sparingly(&mut self.next_free, 0);
            return self.items.len() as u32 - 1;
        }
        let number = self.first;
        (self.first, self.free) = (self.next_free[number as usize], self.free - 1);
        self.items[number as usize] = item;
        number
    }

    #[inline(always)]
    pub fn release(&mut self, number: u32) {
        *if self.free == 0 { &mut self.first } else { &mut self.next_free[self.last as usize] } = number;
        (self.last, self.free) = (number, self.free + 1);
    }
}
