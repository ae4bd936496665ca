// What the stand-ins for NVIDIA's driver and CUPTI offer. The driver's arguments are simpler than the real ones.
#include <stdint.h>

typedef struct { const char *name; int device, stream; double ms; } Kernel;

int cuInit(unsigned flags);
int cuLaunchKernel(Kernel kernel);
int cuGraphLaunch(const Kernel *kernels, int count);
int cuMemcpyHtoD_v2(int stream, uint64_t bytes, double ms);
int cuMemsetD8Async(int stream, uint64_t bytes, double ms);
int cuCtxSynchronize(void);

// CUPTI's side: tells the subscriber of a call and returns its correlation id; takes a record.
uint32_t stand_in_enter(uint32_t function);
void stand_in_record(const void *record, uint32_t size);
uint64_t stand_in_now(void);

enum { LAUNCH = 307, GRAPH_LAUNCH = 514, COPY = 276, FILL = 216, SYNCHRONIZE = 17 };
