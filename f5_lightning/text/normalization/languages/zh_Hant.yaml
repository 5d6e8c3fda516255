corrections: {点: 點, 两: 兩, 欧: 歐, 镑: 鎊, 于: 於}
point: 點
