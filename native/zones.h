/* Reads devices/system/node: each zone's CPUs, memory, hugepages and distances. */
#pragma once

#include "reader.h"

/* Fills the zones, and removes from `cpus` those that are in none. */
bool nf_read_zones(const nf_reader *root, nf_idset *cpus, nf_hardware *hardware);
