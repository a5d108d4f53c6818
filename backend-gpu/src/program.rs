//! Loaded code objects.

use std::sync::Arc;

use ironstone_code_object::{CodeObject, LoadedImage};
use ironstone_core::{Address, Error, Result};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::Image;

use crate::{Gpu, Kernel, Loader, failure};

pub struct Program<G: Gpu>(Arc<Loaded<G>>);

pub(crate) struct Loaded<G: Gpu> {
    pub gpu: Arc<G>,
    pub memory: LoadedImage<Loader<G>>,
    image: Arc<Image>,
}

impl<G: Gpu> Program<G> {
    pub fn load(gpu: Arc<G>, object: &CodeObject) -> Result<Self> {
        let memory = LoadedImage::load(Loader(gpu.clone()), object, |_| None)?;
        let image = Image::new(object.clone(), memory.base());
        gpu.images().insert(&image);
        Ok(Self(Arc::new(Loaded { gpu, memory, image })))
    }
}

impl<G: Gpu> Drop for Loaded<G> {
    fn drop(&mut self) {
        self.gpu.images().remove(&self.image);
    }
}

#[doc(hidden)]
impl<G: Gpu> ironstone_core::Program for Program<G> {
    fn kernel(&self, index: usize) -> Result<Box<dyn ironstone_core::Kernel>> {
        let name = &self.0.image.object.kernel_by_index(index)?.name;
        let code = KernelCode::loaded(&self.0.image, name).map_err(|error| failure(name, error))?;
        Ok(Box::new(Kernel::new(self.0.clone(), code)))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        let address = self.0.memory.symbol_address(name);
        address.ok_or_else(|| Error::SymbolNotFound(name.into()))
    }
}
