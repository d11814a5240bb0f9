//! More ways to draw from a seed.

pub use crate::random::Random;

impl Random {
    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        least + self.below((most - least + 1) as usize) as u64
    }

    /// Each doubling is as likely as any other, so that both races and time-outs are met.
    pub fn spread(&mut self, least: u64, most: u64) -> u64 {
        let doublings = (most / least).ilog2() as usize;
        let low = least << self.below(doublings.max(1));
        self.between(low, if low * 4 > most { most } else { low * 2 })
    }

    pub fn any<T: Clone>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices[self.below(choices.len())].clone())
    }

    /// So many of the choices, in any order.
    pub fn some<T: Copy>(&mut self, choices: &[T], count: usize) -> Vec<T> {
        let mut left = choices.to_vec();
        (0..count.min(choices.len())).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}
