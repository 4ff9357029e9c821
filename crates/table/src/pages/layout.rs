//! Arrow's layouts of strings.

use arrow_array::{Array, StringArray, StringViewArray};

use super::bounds::Text;

/// A view holds a string of up to this length itself, after the four bytes of its length.
const INLINE_LENGTH_MAX: usize = 12;

pub(crate) trait Layout: Array {
    fn text(&self, row: usize) -> Text<'_>;

    /// The length of all values together.
    fn text_size(&self) -> usize;

    fn present_count(&self) -> usize {
        self.len() - self.null_count()
    }

    fn present_rows(&self) -> impl Iterator<Item = usize> {
        let nulls = self.nulls();
        (0..self.len()).filter(move |&row| nulls.is_none_or(|nulls| nulls.is_valid(row)))
    }
}

impl Layout for StringArray {
    #[inline(always)]
    fn text(&self, row: usize) -> Text<'_> {
        let ends = self.value_offsets();
        Text::new(self.value_data(), ends[row] as usize..ends[row + 1] as usize)
    }

    fn text_size(&self) -> usize {
        (self.value_offsets()[self.len()] - self.value_offsets()[0]) as usize
    }
}

impl Layout for StringViewArray {
    #[inline(always)]
    fn text(&self, row: usize) -> Text<'_> {
        let view = self.views()[row];
        let length = view as u32 as usize;
        let (buffer, start) = if length <= INLINE_LENGTH_MAX {
            (self.views().inner(), row * size_of::<u128>() + 4)
        } else {
            (&self.data_buffers()[(view >> 64) as u32 as usize], (view >> 96) as usize)
        };
        Text::new(buffer, start..start + length)
    }

    fn text_size(&self) -> usize {
        self.lengths().map(|length| length as usize).sum()
    }
}
