//! Compiles and runs the code in the README and the manual.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("attribute.md")]
mod attribute {}

#[cfg(doctest)]
#[doc = include_str!("costs.md")]
mod costs {}

#[cfg(doctest)]
#[doc = include_str!("keys.md")]
mod keys {}

#[cfg(doctest)]
#[doc = include_str!("layers.md")]
mod layers {}

#[cfg(doctest)]
#[doc = include_str!("responses.md")]
mod responses {}

#[cfg(doctest)]
#[doc = include_str!("proxies.md")]
mod proxies {}

#[cfg(doctest)]
#[doc = include_str!("stores.md")]
mod stores {}

#[cfg(doctest)]
#[doc = include_str!("leases.md")]
mod leases {}

#[cfg(doctest)]
#[doc = include_str!("operation.md")]
mod operation {}

#[cfg(doctest)]
#[doc = include_str!("testing.md")]
mod testing {}

#[cfg(doctest)]
#[doc = include_str!("recipes.md")]
mod recipes {}

#[cfg(doctest)]
#[doc = include_str!("comparison.md")]
mod comparison {}

#[cfg(all(doctest, feature = "utoipa"))]
#[doc = include_str!("fleet.md")]
mod fleet {}
