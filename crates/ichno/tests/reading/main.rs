//! Reading traces that the tests make, through the command and through `ichno-reader`.

mod api;
mod babeltrace;
mod damage;
mod fixture;
mod hostile;
mod output;
mod producers;
mod selection;
