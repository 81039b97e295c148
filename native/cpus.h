/* Reads devices/system/cpu: which CPUs are online, and how they share cores, sockets and L3 caches. */
#pragma once

#include "reader.h"

bool nf_read_online_cpus(const nf_reader *reader, nf_idset *cpus);

/* Fills the cores, sockets and caches, and removes from `cpus` those found to have gone offline meanwhile. */
bool nf_group_cpus(const nf_reader *reader, nf_idset *cpus, nf_hardware *hardware);
