/* SPDX-License-Identifier: MIT */
/* Where the system's service keeps its catalog, as udev/ndpiped.service tells it to. */
#pragma once

#define SERVICE_STATE "/var/lib/ndpipe"
