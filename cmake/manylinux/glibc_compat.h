#pragma once

// Declares what Sluice uses and glibc 2.17 lacks. The wheel's build puts this file before all
// others. The numbers are the kernel's, and a kernel that does not know one returns an error.

#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define O_TMPFILE (020000000 | O_DIRECTORY)
#define TCP_NOTSENT_LOWAT 25

extern "C" void closefrom(int lowest) noexcept;
