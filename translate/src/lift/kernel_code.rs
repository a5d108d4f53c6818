//! What is lifted: a kernel, with the code objects that hold it and the functions that it may call.

use std::sync::Arc;

use ironstone_code_object::{CodeObject, Kernel};

use crate::Error;
use crate::decode::{self, Instruction};
use crate::isa::{Family, Summation};
use crate::link::Image;

/// One kernel of a code object whose ISA can be translated.
#[derive(Clone, Debug)]
pub struct KernelCode {
    image: Arc<Image>,
    pub(super) kernel: Arc<Kernel>,
    pub(super) family: &'static Family,
    /// The other code objects whose functions its pointers can name.
    links: Vec<Arc<Image>>,
    rounds_as_hardware: bool,
}

impl KernelCode {
    /// The kernel of `object` with this name.
    pub fn new(object: &CodeObject, name: &str) -> Result<Self, Error> {
        Self::loaded(&Image::new(object.clone(), 0), name)
    }

    /// The kernel of a loaded code object with this name.
    pub fn loaded(image: &Arc<Image>, name: &str) -> Result<Self, Error> {
        let family = image.family().ok_or_else(|| Error::UnsupportedIsa {
            isa: image.object.target().to_string(),
        })?;
        Ok(KernelCode {
            image: image.clone(),
            kernel: image.object.kernel(name)?,
            family,
            links: Vec::new(),
            rounds_as_hardware: false,
        })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub(crate) fn linked_with(&self, links: Vec<Arc<Image>>) -> Self {
        KernelCode {
            links,
            ..self.clone()
        }
    }

    /// The same kernel, with its sums of products rounded as its GPU rounds them.
    pub(crate) fn rounding_as_hardware(&self) -> Self {
        KernelCode {
            rounds_as_hardware: true,
            ..self.clone()
        }
    }

    pub(super) fn summation(&self) -> Option<Summation> {
        (self.family.arithmetic.summation).filter(|_| self.rounds_as_hardware)
    }

    /// Whether both are linked with the same loaded code objects.
    pub fn has_links_of(&self, other: &Self) -> bool {
        (self.links.iter().map(Arc::as_ptr)).eq(other.links.iter().map(Arc::as_ptr))
    }

    /// What [`Input::LinkTable`](crate::ir::Input::LinkTable) points at.
    pub fn link_table(&self) -> Vec<u8> {
        let bases = self.links.iter().map(|image| image.base);
        bases.flat_map(u64::to_le_bytes).collect()
    }

    /// All that decides what it is lifted to, the translator included, for a cache key. Addresses are no part of that.
    pub fn fingerprint(&self) -> Vec<u8> {
        let images = std::iter::once(&self.image).chain(&self.links);
        let hashes = images.flat_map(|image| *image.object.content_hash().as_bytes());
        let translator = crate::fingerprint().into_iter().flat_map(str::bytes);
        hashes
            .chain(self.kernel.index.to_le_bytes())
            .chain(translator)
            .collect()
    }

    /// The kernel as it runs the code of each image: its own is number 0, and the linked ones follow.
    pub(crate) fn in_each_image(&self) -> Vec<Self> {
        let images = std::iter::once(&self.image).chain(&self.links);
        let within = |image: &Arc<Image>| KernelCode {
            image: image.clone(),
            links: Vec::new(),
            ..self.clone()
        };
        images.map(within).collect()
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn object(&self) -> &CodeObject {
        &self.image.object
    }

    pub(super) fn has_instruction_at(&self, offset: u64) -> bool {
        let code = self.object().code_at(offset);
        offset.is_multiple_of(4) && code.is_some_and(|code| !code.is_empty())
    }

    pub(super) fn instruction_at(&self, offset: u64) -> Result<Instruction, Error> {
        let code = self.object().code_at(offset).unwrap_or_default();
        decode::decode(self.family, code).map_err(|cause| Error::Undecodable {
            kernel: self.kernel.name.clone(),
            offset,
            cause,
        })
    }

    pub(super) fn unsupported(&self, offset: u64, inst: &Instruction) -> Error {
        Error::UnsupportedInstruction {
            kernel: self.kernel.name.clone(),
            offset,
            instruction: inst.to_string(),
        }
    }
}
